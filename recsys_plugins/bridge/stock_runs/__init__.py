"""Our plugins inside stock RecBole, which then loads, splits and grades by its own rules."""
