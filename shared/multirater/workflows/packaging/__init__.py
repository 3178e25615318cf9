"""The parts of packaging: what is packed, the checks, and the exports."""
