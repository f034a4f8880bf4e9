-- CoT-Kinetics' energy (arXiv 2505.13408). The paper gives no γ; 0.8 is a later paper's setting.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
SELECT trace_id, momentum + curvature - $gamma * entropy AS value
FROM kinetics
