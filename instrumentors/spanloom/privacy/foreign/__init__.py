"""Applies the policy to telemetry that other libraries wrote."""
