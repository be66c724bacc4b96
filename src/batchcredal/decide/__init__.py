"""The mathematics: arrays in, arrays out. Equation numbers are those of Nguyen, Zhang and Destercke (2023)."""
