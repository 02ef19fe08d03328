"""The marks on a recording, from its header, its annotations, a mask or the options."""
