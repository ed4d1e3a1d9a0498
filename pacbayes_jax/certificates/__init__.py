"""Layer 4: certificates. Measuring on the device, accounting on the host, saving and checking."""
