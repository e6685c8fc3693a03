"""Reference implementations of the backbones, with dense matrices and loops over the model's parameters."""

import math

import torch
from helpers import list_instances, to_dense_adjacency, to_dense_metapath
from torch.nn.functional import elu, gelu, leaky_relu, normalize


def normalize_rows(matrix):
    totals = matrix.sum(-1, keepdim=True)
    return matrix / torch.where(totals > 0, totals, 1)


def compute_inputs(model, graph):
    module = model.inputs
    tables = dict(zip(module.ids.node_types, module.ids.tables, strict=True))
    weights = dict(zip(module.projected_types, module.weights, strict=True))
    h = {}
    for index, name in enumerate(module.node_types):
        feature_relations = [r for r in graph.edge_types if r[2] == name and "x" in graph[r[0]]]
        if "x" in graph[name]:
            h[name] = graph[name].x @ weights[name]
        elif feature_relations:
            mean = normalize_rows(torch.cat([to_dense_adjacency(graph, r) for r in feature_relations], 1))
            h[name] = mean @ torch.cat([graph[r[0]].x @ weights[r[0]] for r in feature_relations])
        else:
            h[name] = weights.get(name, 0)
        if name == "paper":
            for *inner_hops, last_hop in model.schema.id_paths:
                squared_graph = graph.clone()
                squared_graph[last_hop].edge_weight = graph[last_hop].edge_weight ** 2
                degrees = to_dense_adjacency(squared_graph, last_hop).sum(1, keepdim=True)
                matrix = to_dense_adjacency(graph, last_hop) / degrees.where(degrees > 0, 1).sqrt()
                for relation in reversed(inner_hops):
                    matrix = normalize_rows(to_dense_adjacency(graph, relation)) @ matrix
                h[name] = h[name] + matrix @ tables[last_hop[0]]
        elif name in model.schema.id_types:
            h[name] = h[name] + tables[name]
        if module.bias is not None:
            h[name] = h[name] + module.bias[index]
    return h


def has_self_path(model):
    statistics = model.schema.statistics
    return bool(statistics) and (
        statistics.train_count >= 1000 or statistics.train_count > 4 * statistics.column_count
    )


def compute_prior_logits(model):
    if not model.schema.statistics:
        return torch.zeros(1)
    log_priors = torch.tensor(model.schema.statistics.class_priors).log()
    return log_priors - log_priors.mean()


def apply_semantic_attention(module, embeddings, scale=1):
    scores = [
        scale * (torch.tanh(z @ module.key.weight.T + module.key.bias) @ module.query.weight[0]).mean()
        for z in embeddings
    ]
    return sum(beta * z for beta, z in zip(torch.stack(scores).softmax(0), embeddings, strict=True))


def compute_pair_scores(vectors, x):
    return (x @ vectors[0])[:, None] + (x @ vectors[1])[None, :]


def make_relation_matrices(model, graph):
    """Return each relation's adjacency matrix over all nodes, `[R + 1, N, N]`, with the self-loops last."""
    counts = model.schema.counts
    node_indices = dict(
        zip(counts, torch.arange(sum(counts.values())).split(list(counts.values())), strict=True)
    )
    eye = torch.eye(sum(counts.values()), dtype=torch.float64)
    matrices = [
        eye[:, node_indices[r[2]]] @ to_dense_adjacency(graph, r) @ eye[node_indices[r[0]]]
        for r in model.schema.relations
    ]
    return torch.stack([*matrices, eye])


def compute_han_logits(model, graph):
    paths = list(model.schema.metapaths.values())
    h = compute_inputs(model, graph)["paper"]
    for layer in range(model.depth):
        path_count = len(paths) + has_self_path(model)
        projections = (h @ model.weights[layer - 1] if layer else h).chunk(path_count, 1)
        embeddings = []
        for index, path in enumerate(paths):
            matrix = to_dense_metapath(graph, path)
            matrix = matrix + torch.diag((matrix.diag() == 0).double())
            vectors = model.scores[layer].vectors.chunk(path_count)[index]
            heads = [
                normalize_rows(matrix * leaky_relu(compute_pair_scores(a, x), 0.2).exp()) @ x
                for a, x in zip(vectors, projections[index].chunk(model.heads, 1), strict=True)
            ]
            embeddings.append(elu(torch.cat(heads, 1) + model.bias[layer, index]))
        if has_self_path(model):
            embeddings.append(elu(projections[-1] + model.bias[layer, -1]))
        h = apply_semantic_attention(
            model.fusions[layer], embeddings, 128**-0.5 if model.schema.statistics else 1
        )
    return model.classifier(h)


def compute_hpn_logits(model, graph):
    x, embeddings = compute_inputs(model, graph)["paper"].relu(), []
    for path in model.schema.metapaths.values():
        z, transition = x, normalize_rows(to_dense_metapath(graph, path))
        for _ in range(model.depth):
            z = (1 - model.restart) * transition @ z + model.restart * x
        embeddings.append(z)
    return model.classifier(apply_semantic_attention(model.fusion, embeddings + [x] * has_self_path(model)))


def compute_magnn_logits(model, graph):
    relations = list(model.schema.relations)

    def compute_rotation(relation):
        if relation[1].startswith("rev_"):
            return compute_rotation((relation[2], relation[1][4:], relation[0])).conj()
        return torch.exp(1j * model.angles[relations.index(relation)])

    h = compute_inputs(model, graph)
    for layer in range(model.depth):
        h_complex = {name: torch.complex(*x.chunk(2, 1)) for name, x in h.items()}
        embeddings = []
        for path, vectors in zip(model.schema.metapaths.values(), model.attention[layer], strict=True):
            rows = []
            for node, h_node in enumerate(h["paper"]):
                if not (instances := list_instances(graph, path, node)):
                    rows.append(h_node.repeat(model.heads))
                    continue
                nodes, weights = (torch.tensor(column) for column in zip(*instances, strict=True))
                # The paper's recursion, from the last hop to the first.
                encodings = 0
                for hop in reversed(range(len(path))):
                    encodings = (encodings + h_complex[path[hop][0]][nodes[:, hop + 1]]) * compute_rotation(
                        path[hop]
                    )
                encodings = (torch.cat([encodings.real, encodings.imag], 1) + h_node) / (len(path) + 1)
                alpha = normalize_rows(weights * leaky_relu(vectors @ encodings.T, 0.01).exp())
                rows.append((alpha @ encodings).flatten())
            embeddings.append(elu(torch.stack(rows)))
        if has_self_path(model):
            embeddings.append(elu(torch.cat([h["paper"]] * model.heads, 1)))
        logits = model.outputs[layer](apply_semantic_attention(model.fusions[layer], embeddings))
        h["paper"] = elu(logits)
    return logits


def compute_hgt_logits(model, graph):
    h = {name: x.tanh() for name, x in compute_inputs(model, graph).items()}
    for layer in model.layers:
        h_next = {}
        for type_index, name in enumerate(layer.dst_types):
            heads = []
            for head, query in enumerate(layer.queries[type_index](h[name]).chunk(model.heads, 1)):
                terms, messages = [], []
                for relation in (r for r in model.schema.relations if r[2] == name):
                    index, src_index = layer.relations.index(relation), layer.src_types.index(relation[0])
                    key, value = (
                        h[relation[0]] @ w[:-1] + w[-1] for w in layer.sender_maps[src_index, :, head]
                    )
                    key_map, value_map = layer.relation_maps[index, :, head]
                    scores = query @ (key @ key_map).T * layer.prior[index, head]
                    terms.append(
                        to_dense_adjacency(graph, relation) * (scores / math.sqrt(query.shape[1])).exp()
                    )
                    messages.append(value @ value_map)
                heads.append(normalize_rows(torch.cat(terms, 1)) @ torch.cat(messages))
            gate = layer.skip[type_index].sigmoid()
            output = layer.outputs[type_index](gelu(torch.cat(heads, 1)))
            h_next[name] = layer.norms[type_index](gate * output + (1 - gate) * h[name])
        h = h_next
    return model.classifier(h["paper"])


def compute_simplehgn_logits(model, graph):
    matrices = make_relation_matrices(model, graph)

    def compute_attention(layer, h):
        xs, alphas = (h @ layer.weight).chunk(layer.heads, 1), []
        for head, x in enumerate(xs):
            relation_scores = layer.embeddings @ layer.edge_weight[head] @ layer.edge_vector[head]
            scores = compute_pair_scores(layer.scores.vectors[head], x) + relation_scores[:, :, None]
            alphas.append(normalize_rows((matrices * leaky_relu(scores, 0.05).exp()).sum(0)))
        return torch.stack(xs), torch.stack(alphas)

    h, previous_alpha = torch.cat(list(compute_inputs(model, graph).values())), None
    for index, layer in enumerate(model.layers):
        xs, alpha = compute_attention(layer, h)
        if index:
            alpha = (1 - model.edge_residual) * alpha + model.edge_residual * previous_alpha
        h, previous_alpha = elu(torch.cat(list(alpha @ xs), 1) + (h if index else 0)), alpha.detach()
    xs, alpha = compute_attention(model.output, h)
    priors = compute_prior_logits(model).double()
    norm = 1 + (priors.max() - priors.min()) / math.sqrt(2)
    return norm * normalize(alpha[0] @ xs[0] + h @ model.residual)[: graph["paper"].num_nodes]


def compute_compgcn_logits(model, graph):
    def compose_features(h, r):
        correlation = torch.stack([h @ r.roll(-shift) for shift in range(len(r))], 1)
        return {"subtract": h - r, "multiply": h * r, "correlate": correlation}[model.composition]

    h, vectors = compute_inputs(model, graph), model.relation_vectors
    for index, layer in enumerate(model.layers):
        sums = {
            name: layer.own(compose_features(h[name], layer.loop_vector[0]))
            for name in model.layer_types[index + 1]
        }
        for relation, vector in zip(model.schema.relations, vectors, strict=True):
            if relation[2] in sums:
                mean = normalize_rows(to_dense_adjacency(graph, relation)) @ compose_features(
                    h[relation[0]], vector
                )
                direction = layer.directions[int(relation[1].startswith("rev_"))]
                sums[relation[2]] = sums[relation[2]] + mean @ direction
        if index < model.depth - 1:
            h = {name: model.norms[index](x).tanh() for name, x in sums.items()}
            vectors = vectors @ model.relation_maps[index]
    return sums["paper"]


def compute_gcn_logits(model, graph):
    matrix = make_relation_matrices(model, graph).sum(0)
    scale = torch.diag(matrix.sum(1) ** -0.5)
    h = torch.cat(list(compute_inputs(model, graph).values()))
    for layer, bias in enumerate(model.biases):
        h = scale @ matrix @ scale @ (h.relu() @ model.weights[layer - 1] if layer else h) + bias
    return h[: graph["paper"].num_nodes]


def compute_gat_logits(model, graph):
    matrix = make_relation_matrices(model, graph).sum(0)
    h = torch.cat(list(compute_inputs(model, graph).values()))
    for layer, scores in enumerate(model.scores):
        xs = (elu(h) @ model.weights[layer - 1] if layer else h).chunk(len(scores.vectors), 1)
        heads = [
            normalize_rows(matrix * leaky_relu(compute_pair_scores(a, x), 0.2).exp()) @ x
            for a, x in zip(scores.vectors, xs, strict=True)
        ]
        h = torch.cat(heads, 1) + model.biases[layer]
    return h[: graph["paper"].num_nodes]
