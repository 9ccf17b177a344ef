"""Step 2: which column or folder level is the label, the split and the patient. `assigning` asks the others."""
