"""Servers and daemons for the tests, the demo and the benchmarks. Standard library only."""
