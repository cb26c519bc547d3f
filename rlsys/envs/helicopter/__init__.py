"""The XCell Tempest helicopter that Abbeel and Ng identified from flight data."""
