"""What runs beside the hidden tests, in their sandbox or container."""
