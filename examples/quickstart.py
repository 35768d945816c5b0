"""Compare four policies in a world that overrides their proposals; print a table, save a figure."""

import matplotlib.pyplot as plt

import bayesbandits as bb

env = bb.envs.synthetic(features=10, actions=50, compliance="stochastic")
policies = {
    "CompTS": bb.CompTS(),
    "CompUCB": bb.CompUCB(),
    "LinTS, which ignores overrides": bb.LinTS(),
    "Greedy, which never explores": bb.Greedy(),
}
result = bb.simulate(env, policies, rounds=5_000, runs=50, seed=0)

columns = ["regret", "regret_se", "mean_reward", "compliance", "seconds"]
print(result.summary()[columns].round(2).to_string())

# Colours that the colour-blind can tell apart (Okabe and Ito), and a dash for each as well.
colours, dashes = ["#0072B2", "#56B4E9", "#D55E00", "#000000"], ["-", "--", "-.", ":"]
plt.rc("axes", prop_cycle=plt.cycler(color=colours, linestyle=dashes))
figure = result.plot()
figure.axes[0].set(ylabel="Regret: the reward lost so far", ylim=(0, None))
figure.savefig("quickstart.png", dpi=150)
print("Saved quickstart.png")
