"""The Markov chains behind `SamplePropagation`."""
