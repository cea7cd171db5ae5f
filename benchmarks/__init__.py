"""Timings of every public function and command, and the simulation studies."""
