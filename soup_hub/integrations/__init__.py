"""For a training loop of the user's own: a recorder, callbacks, our schedule and our split."""
