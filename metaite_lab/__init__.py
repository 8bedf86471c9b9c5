"""All that builds on the flat modules: more baselines, doses, studies, plots and the command."""
