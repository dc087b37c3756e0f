"""From samples to times, ranks and trends. No clock is read here."""
