"""One file for each public function, which reads as its steps."""
