"""The types that all layers share: volumes, grids, units, acquisition metadata and scanner geometry."""
