"""From what the user asked for to the cells of each race. Nothing is run here."""
