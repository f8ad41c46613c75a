"""Load, validate and audit the device library."""
