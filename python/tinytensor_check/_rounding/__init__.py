"""What a correct result may be: its reference values, and how far rounding can move them."""
