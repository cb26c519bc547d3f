"""Read a request as aims over a domain's own objects, actions and facts."""
