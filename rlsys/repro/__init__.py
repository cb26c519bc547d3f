"""Earning the same bits: the environment check, probes, audits and portable kernels."""
