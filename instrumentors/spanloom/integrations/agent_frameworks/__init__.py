"""Agent frameworks that emit no spans of their own. Each module is one integration."""
