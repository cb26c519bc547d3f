"""Montezuma's Revenge on the Arcade Learning Environment."""
