"""What user code holds: numbers, tensors, structs, arrays and their types."""
