"""OpenAI's formats, which many other providers speak too."""
