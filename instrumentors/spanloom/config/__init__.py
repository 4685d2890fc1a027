"""Settings, the config file and the application's OpenTelemetry providers."""
