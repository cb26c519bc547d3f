"""Earning the same bits: the environment check, probes, audits, portable kernels and their record."""
