"""Many runs from one command: benchmarks, suite files and checkpoint sweeps."""
