"""Speed, memory and quality, measured beside their baselines. Run from the repo's root: python -m benchmarks.NAME"""
