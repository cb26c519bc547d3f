"""A small symbolic household with the verbs of VirtualHome (Puig et al., 2018)."""
