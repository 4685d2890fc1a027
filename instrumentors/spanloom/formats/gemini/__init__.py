"""The formats of Gemini and Vertex AI."""
