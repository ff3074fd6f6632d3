"""Sweeps: gpunet and every peer over a range of sizes or ranks, as tables and plots."""
