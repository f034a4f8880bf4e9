//! Shortest paths in small weighted graphs.

use cotlake_core::tasks::Random;
use rand::RngExt;
use rand::seq::{SliceRandom, index};

use super::Example;

/// The most nodes in a graph.
pub const NODES: usize = 20;
/// The input's length: the matrix of edge weights, and five features of each node (whether it exists, its
/// degree, its summed edge weight, whether it is the source, and whether it is the destination).
pub const INPUTS: usize = NODES * (NODES + 5);

/// Edge weights in ten-thousandths, so that the question's text is exact. Zero means no edge.
type Weights = [[u32; NODES]; NODES];

/// Which nodes lie on a shortest path, by Dijkstra's algorithm.
fn shortest(weights: &Weights, nodes: usize, source: usize, destination: usize) -> Vec<bool> {
    let (mut distance, mut before) = (vec![u32::MAX; nodes], vec![None; nodes]);
    let mut open: Vec<usize> = (0..nodes).collect();
    distance[source] = 0;
    while let Some(at) = (0..open.len()).min_by_key(|&at| distance[open[at]]) {
        let node = open.swap_remove(at);
        for &next in open.iter().filter(|&&next| weights[node][next] > 0) {
            if distance[node] + weights[node][next] < distance[next] {
                (distance[next], before[next]) = (distance[node] + weights[node][next], Some(node));
            }
        }
    }
    let mut on_path = vec![false; nodes];
    std::iter::successors(Some(destination), |&node| before[node]).for_each(|node| on_path[node] = true);
    on_path
}

pub fn example(random: &mut Random) -> Example {
    let nodes = random.random_range(8..=NODES);
    let mut ranks: Vec<usize> = (0..nodes).collect();
    ranks.shuffle(random);
    let (mut weights, mut edges) = ([[0; NODES]; NODES], Vec::new());
    for (a, b) in (0..nodes).flat_map(|a| (a + 1..nodes).map(move |b| (a, b))) {
        // Nodes of adjacent rank are always joined, which keeps the graph connected.
        if random.random_bool(0.3) || ranks[a].abs_diff(ranks[b]) == 1 {
            let weight = random.random_range(1000..=10_000);
            (weights[a][b], weights[b][a]) = (weight, weight);
            edges.push(format!("{a}-{b}:{}", f64::from(weight) / 1e4));
        }
    }
    let ends = index::sample(random, nodes, 2);
    let (source, destination) = (ends.index(0), ends.index(1));
    let mut input: Vec<f32> = weights.as_flattened().iter().map(|&weight| weight as f32 / 1e4).collect();
    for (node, row) in weights.iter().enumerate() {
        let degree = row.iter().filter(|&&weight| weight > 0).count() as f32 / NODES as f32;
        let strength = row.iter().sum::<u32>() as f32 / 1e4 / NODES as f32;
        let [is_source, is_destination] = [source, destination].map(|end| f32::from(node == end));
        input.extend([f32::from(node < nodes), degree, strength, is_source, is_destination]);
    }
    let on_path = shortest(&weights, nodes, source, destination);
    let question = format!("from {source} to {destination} by {}", edges.join(" "));
    Example { question, gold: spell(&on_path), input, target: on_path.into_iter().map(f32::from).collect() }
}

/// The numbers of the chosen nodes as text, in ascending order.
pub fn spell(chosen: &[bool]) -> String {
    Vec::from_iter((0..chosen.len()).filter(|&node| chosen[node]).map(|node| node.to_string())).join(" ")
}

#[cfg(test)]
mod tests {
    use super::super::Puzzle;

    /// Collects in `found` the shortest simple paths that extend `path` to `goal`, by exhaustive search.
    fn walk(
        edges: &[(usize, usize, f64)],
        path: &[usize],
        length: f64,
        goal: usize,
        found: &mut Vec<(f64, Vec<usize>)>,
    ) {
        let here = path[path.len() - 1];
        if found.iter().any(|(best, _)| length > best + 1e-9) {
            return;
        }
        if here == goal {
            found.retain(|(best, _)| *best < length + 1e-9);
            return found.push((length, path.to_vec()));
        }
        for &(_, to, weight) in edges.iter().filter(|(from, to, _)| *from == here && !path.contains(to)) {
            walk(edges, &[path, &[to]].concat(), length + weight, goal, found);
        }
    }

    #[test]
    fn the_label_is_the_best_of_all_paths() {
        for example in &Puzzle::Graph.splits(0, [0, 0, 300])[2] {
            let words: Vec<&str> = example.question.split(' ').collect();
            let mut edges = Vec::new();
            for edge in &words[5..] {
                let parts: Vec<f64> = edge.split(['-', ':']).map(|part| part.parse().unwrap()).collect();
                let (a, b) = (parts[0] as usize, parts[1] as usize);
                assert!((0.1..=1.0).contains(&parts[2]));
                assert!((f64::from(example.input[b * 20 + a]) - parts[2]).abs() < 1e-6);
                edges.extend([(a, b, parts[2]), (b, a, parts[2])]);
            }
            let mut found = Vec::new();
            walk(&edges, &[words[1].parse().unwrap()], 0.0, words[3].parse().unwrap(), &mut found);
            let labelled: Vec<usize> =
                (0..example.target.len()).filter(|&at| example.target[at] == 1.0).collect();
            found.iter_mut().for_each(|(_, path)| path.sort_unstable());
            assert!(found.iter().any(|(_, path)| *path == labelled), "{}", example.question);
            assert!((8..=20).contains(&example.target.len()) && example.input.len() == 500);
        }
    }
}
