"""Many runs from one command: suite files and checkpoint sweeps."""
