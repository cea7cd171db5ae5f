"""The default test, derived in docs/joint_test.md. Its steps come in the order of their names.

1. `baseline`: each side's trend of overdispersion against the mean.
2. `curves`: each unit's likelihood of a feature's level, and of its epsilon.
3. `difference`: from the units' curves to the likelihood of the difference between the sides.
4. `evidence`: a limit on what a few cells can show.
5. `genome_wide`: the shift that all features share, and its error.
6. `prior`: how far features depart from that shift, learned from all of them.
7. `probability`: that the difference exceeds the tolerance.

`rest` takes steps 1 and 2 over for a reference of several groups. `steps` joins the steps for one comparison, and `run`
takes all comparisons through the features. Steps 6 and 7 see a difference only as a likelihood over `LAGS`. Step 4
also needs each unit's counts, and which of the two sides it is on.
"""
