"""The simulation chain: Pythia or event files, a thermal background, Delphes and FastJet."""
