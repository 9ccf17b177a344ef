"""From what a user passes as the data set to a model's input. The way in is `open_data.open_data`.

Its steps are `listing`, `roles`, `copies` and `splits`, and each imports only from those before it. They fill in a
`Cohort`, from which `inputs` makes tensors with the help of `images`.
"""
