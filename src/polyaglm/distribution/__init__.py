"""The Pólya-gamma distribution: draws, density, moments and bounds."""
