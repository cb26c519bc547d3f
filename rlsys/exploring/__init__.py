"""Exploring by returning to what was reached, after Go-Explore (Ecoffet et al., 2021)."""
