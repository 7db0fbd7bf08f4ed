"""How quick and how durable `vacot serve` is, measured on loopback."""
