"""The backends: a catalogue that imports nothing, an adapter a framework, and the operators."""
