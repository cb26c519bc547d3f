"""Where work runs: in this process, on a private Ray, or on a cluster. Only here is Ray used."""
