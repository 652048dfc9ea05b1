"""What every service is made of: settings, background duties, probes and logs."""
