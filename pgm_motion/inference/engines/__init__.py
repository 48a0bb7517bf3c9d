"""Inference on factor tables, whatever filled them."""
