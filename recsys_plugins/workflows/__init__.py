"""Run, compare, tune and sweep; where their jobs run; tracking."""
