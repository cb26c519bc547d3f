"""Where work runs: in this process, or on Ray, which only this folder imports."""
