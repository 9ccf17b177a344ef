"""Step 4: cutting what the data lacks, and following the splits that models were trained with."""
