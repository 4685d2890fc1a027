"""What an application can say about a turn that no library knows."""
