"""Loops for one process. Each returns the numbers that several workers must come to as well."""

import collections
import copy
import functools
import itertools
import random

import numpy as np
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import jupyter_mltrain as mlt
from jupyter_mltrain.errors import Error

CASES = {}
BATCH_SIZE = 13  # which neither two nor three workers divide evenly
ROWS = 28  # so the last batch has two, which is too few to share


def case(function):
    CASES[function.__name__] = function
    return function


def run(names):
    """Each case's numbers, and the next random number after it."""
    results = {}
    for name in names:
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        numbers = [*CASES[name](), torch.rand(1)]
        results[name] = [n for each in numbers for n in torch.as_tensor(each).ravel().tolist()]
    return results


def batches(*shape, words=None):
    x = torch.randint(1, words, (ROWS, *shape)) if words else torch.randn(ROWS, *shape)
    return DataLoader(TensorDataset(x, torch.randint(3, (ROWS,))), BATCH_SIZE, shuffle=True)


def state(*models):
    return [value for model in models for value in model.state_dict().values()]


def train(model, loader, loss_of=lambda model, x, y: F.cross_entropy(model(x), y), epochs=2):
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)
    losses = []
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            loss = loss_of(model, x, y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return [*losses, *state(model)]


def mlp(*middle, inputs=4, outputs=3):
    return nn.Sequential(nn.Linear(inputs, 8), *middle, nn.Tanh(), nn.Linear(8, outputs))


class Net(nn.Module):
    """A model whose `forward` is a function of the model and its inputs."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.compute = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.compute(self, *args, **kwargs)


@case
def accuracy_accumulation_clipping_and_a_scheduler():
    model, loader = mlp(nn.Dropout(0.3)), batches(4)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
    numbers = []
    for _ in range(3):
        model.train()
        for step, (x, y) in enumerate(loader, 1):
            F.cross_entropy(model(x), y, torch.tensor([1.0, 2.0, 5.0])).backward()
            if step % 2 == 0:
                numbers.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1))
                optimizer.step()
                optimizer.zero_grad()
        model.eval()
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                numbers.append(sum((model(x).argmax(1) == y).sum().item() for x, y in loader))
                loss = sum(F.cross_entropy(model(x), y).item() for x, y in loader)
        scheduler.step(loss)
    return [*numbers, *scheduler.get_last_lr(), *state(model)]


@case
def a_residual_network():
    def forward(net, x):
        x = net.stem(x)
        out = net.block(x)
        out += x
        return net.head(torch.flatten(F.adaptive_avg_pool2d(out.relu_(), 1), 1))

    stem = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))
    block = nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4, momentum=None, affine=False),
        nn.Dropout2d(0.2),
        nn.GroupNorm(2, 4),
        nn.Dropout(0.2, inplace=True),
    )
    model = Net(forward, stem=stem, block=block, head=nn.Linear(4, 3))
    return train(model.to(memory_format=torch.channels_last), batches(2, 8, 8))


@case
def batches_of_every_size():
    x, y = torch.randn(9, 4), torch.randint(3, (9,))
    return train(mlp(nn.LayerNorm(8)), [(x[:n], y[:n]) for n in range(1, 10)], epochs=1)


@case
def losses_over_the_whole_batch():
    def loss_of(model, x, y):
        negatives = F.cross_entropy(model(x) @ model(x * 2).T, torch.arange(len(x)))
        return negatives + sum(weight.abs().sum() for weight in model.parameters()) / 50

    return train(mlp(nn.BatchNorm1d(8)), batches(4), loss_of)


@case
def rows_that_meet_inside_the_model():
    def forward(net, x):
        h = net.first(x)
        h = (h - h.mean(0)) / h.var(0).sqrt() + h.sum() / 100 + h.flip(0) + h[0] * h.max()
        h = net.second(h.tanh())
        h = h * 2 if h.abs().max().item() > 0.5 else h
        return net.last(torch.softmax(h @ h.T, 1) @ h + torch.cat([h[1:], h[:1]]))

    layers = {"first": nn.Linear(4, 6), "second": nn.Linear(6, 6), "last": nn.Linear(6, 3)}
    return train(Net(forward, **layers), batches(4))


@case
def views_that_are_written_to():
    def forward(net, x):
        h = net.first(x) + 0
        left, right = h[:, :3], h.view(-1, 2, 3)[:, 1]
        left.mul_(2)
        h[0].zero_()
        right += 1
        out = torch.zeros(len(x), 2, 3)
        out[:, 0], out[:, 1] = left, right
        return net.last(out.flatten(1) + h)

    return train(Net(forward, first=nn.Linear(4, 6), last=nn.Linear(6, 3)), batches(4))


@case
def a_variational_autoencoder_that_keeps_its_penalty():
    def forward(net, *, batch):
        mean, log_scale = net.encoder(batch["x"]).chunk(2, dim=-1)
        net.penalty = (mean**2 + log_scale.exp() - log_scale).sum(1)
        code = mean + torch.randn_like(mean) * log_scale.exp()
        return {"output": torch.distributions.Normal(net.decoder(code), 1.0), "codes": (code,)}

    def loss_of(model, x, y):
        result = model(batch={"x": x})
        assert type(result["codes"][0]) is type(model.penalty) is torch.Tensor
        return model.penalty.mean() - result["output"].log_prob(x).mean()

    return train(
        Net(forward, encoder=mlp(outputs=4), decoder=mlp(inputs=2, outputs=4)), batches(4), loss_of
    )


@case
def a_gan_with_a_gradient_penalty():
    generator = mlp(nn.BatchNorm1d(8), inputs=2, outputs=4)
    critic = mlp(nn.BatchNorm1d(8), nn.utils.spectral_norm(nn.Linear(8, 8)), outputs=1)
    for_generator, for_critic = (torch.optim.SGD(m.parameters(), 0.02) for m in (generator, critic))
    for real, _ in batches(4):
        fake = generator(torch.randn(len(real), 2))
        mixed = torch.lerp(real, fake.detach(), torch.rand(len(real), 1)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).square().sum(), mixed, create_graph=True)
        for_critic.zero_grad()
        (critic(fake.detach()).std() - critic(real).std() + slope.norm(dim=1).mean()).backward()
        for_critic.step()
        for_generator.zero_grad()
        critic(fake).exp().mean().backward()
        for_generator.step()
    return state(generator, critic)


@case
def frozen_unused_and_tied_weights():
    def forward(net, x):
        h = net.frozen(x)
        h = net.sometimes(h) if random.random() < 0.5 else h
        return F.linear(net.tied(h).tanh(), net.tied.weight.T)[:, :3] * net.scale

    layers = {name: nn.Linear(4, 4) for name in ("frozen", "sometimes", "unused", "tied")}
    model = Net(forward, scale=nn.Parameter(torch.ones(())), **layers)
    model.frozen.requires_grad_(False)
    seen = []
    model.tied.bias.register_hook(lambda gradient: seen.append(gradient.clone()))
    model.unused.bias.register_hook(lambda gradient: seen.append(gradient.clone()))
    numbers = train(model, batches(4))
    assert model.unused.weight.grad is None
    return numbers + seen


@case
def an_update_by_hand():
    model = mlp()
    for x, y in batches(4):
        weights = list(model.parameters())
        gradients = torch.autograd.grad(F.cross_entropy(model(x), y), weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight -= 0.1 * gradient
    return state(model)


@case
def an_optimizer_with_a_closure():
    model, (x, y) = mlp(), next(iter(batches(4)))
    optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss

    return [optimizer.step(closure), optimizer.step(closure), *state(model)]


@case
def recurrent_layers_with_time_first():
    def forward(net, words, hidden):
        out, hidden = net.lstm(net.embedding(words), hidden)
        out, _ = net.gru(F.dropout(out, 0.2).transpose(0, 1))
        cell = None
        for step in out.unbind(1):
            cell = net.cell(step, cell)
        return net.head(cell[0] + out[:, -1] + hidden[0][-1]), hidden

    def loss_of(model, x, y):
        logits, (h, _) = model(x.T, (torch.randn(4, len(x), 4), torch.zeros(4, len(x), 4)))
        return F.cross_entropy(logits, y) + h.mean()

    layers = {
        "embedding": nn.Embedding(9, 4),
        "lstm": nn.LSTM(4, 4, 2, dropout=0.3, bidirectional=True),
        "gru": nn.GRU(8, 4, 2, dropout=0.3, batch_first=True),
        "cell": nn.LSTMCell(4, 4),
    }
    # As many steps as rows, so that a shape does not tell the axes apart.
    loader = batches(BATCH_SIZE, words=9)
    return train(Net(forward, head=nn.Linear(4, 3), **layers), loader, loss_of)


@case
def packed_sequences_and_sparse_gradients():
    def forward(net, words):
        lengths = words[:, 0] % 5 + 1
        rows = net.first(net.embedding(words))
        packed = nn.utils.rnn.pack_padded_sequence(rows, lengths, True, enforce_sorted=False)
        return net.head(net.gru(packed)[1][0])

    layers = {"embedding": nn.Embedding(9, 4, sparse=True), "first": nn.Linear(4, 4)}
    model = Net(forward, gru=nn.GRU(4, 4), head=nn.Linear(4, 3), **layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches(5, words=9):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return state(model)


@case
def transformer_encoders():
    def forward(net, words):
        x = net.embedding(words)
        x = net.rows_first(x, src_key_padding_mask=torch.arange(6) > words[:, :1] % 4 + 1)
        causal = nn.Transformer.generate_square_subsequent_mask(6)
        x = net.time_first(x.transpose(0, 1), causal)
        x, weights = net.attention(x, x, x)
        return net.head(x.mean(0)) + weights[:, 0, :3]

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    layers = {
        "embedding": nn.Embedding(9, 8),
        "rows_first": nn.TransformerEncoder(layer, 1),
        "time_first": nn.TransformerEncoderLayer(8, 2, 16),
        "attention": nn.MultiheadAttention(8, 2, dropout=0.2),
    }
    model, loader = Net(forward, head=nn.Linear(8, 3), **layers), batches(6, words=9)
    numbers = train(model, loader, epochs=1)
    with torch.no_grad():
        return numbers + [model.eval()(x) for x, _ in loader]


@case
def autocast_and_a_scaler():
    model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.1))
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**25, backoff_factor=2.0**-15)
    for x, y in itertools.chain(batches(4), batches(4)):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = F.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2.0**10  # the first step has overflowed
    return state(model)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient / gradient.norm()


@case
def own_functions_and_checkpoints():
    def forward(net, x):
        h = Reversed.apply(net.first(x))
        shift = net.first(x)
        h = checkpoint(lambda rows: net.second(rows + shift), h, use_reentrant=False)
        h = checkpoint(net.second, h, use_reentrant=True)
        return net.last(net.scripted(h))

    second = mlp(nn.Dropout(0.2), outputs=4)
    layers = {"first": nn.Linear(4, 4), "scripted": torch.jit.script(nn.Linear(4, 4))}
    return train(Net(forward, second=second, last=nn.Linear(4, 3), **layers), batches(4))


@case
def hooks_and_gradients_of_inputs():
    model, kept, numbers = mlp(), [], []
    teacher = copy.deepcopy(model).requires_grad_(False)
    model[0].register_forward_hook(lambda module, inputs, output: kept.append(output))

    def loss_of(model, x, y):
        x = x.clone().requires_grad_()
        loss = F.cross_entropy(model(x), y)
        numbers.extend(torch.autograd.grad(loss, [x, kept[-1]]))
        return F.mse_loss(model(x + numbers[-2]), teacher(x) + 1) + kept[-1].std()

    return train(model, batches(4), loss_of) + numbers


@case
def a_lazy_model():
    return train(nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.Linear(8, 3)), batches(4))


@case
def lazy_buffers():
    return train(mlp(nn.LazyBatchNorm1d(affine=False)), batches(4), epochs=1)


@case
def compiled_parts():
    gate = torch.compile(lambda x: x * x.sigmoid(), backend="eager")
    layers = {"first": nn.Linear(4, 4), "last": torch.compile(mlp(), backend="eager")}
    model = Net(lambda net, x: net.last(gate(net.first(x))), **layers)
    return train(model, batches(4), epochs=1) + train(model.last, batches(4), epochs=1)


@case
def a_compiled_step():
    model, numbers = mlp(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    @torch.compile(backend="eager")
    def step(x, y):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss.detach()

    x, y = next(iter(batches(4)))
    for stance in ("default", "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            numbers.append(step(x, y))
        optimizer.step()
    return numbers + state(model)


def two_layers(forward, **parts):
    return Net(forward, first=nn.Linear(4, 4), last=nn.Linear(4, 3), **parts)


@case
def a_look_at_an_activation_in_inference_mode():
    def forward(net, x):
        h = net.first(x)
        with torch.inference_mode():
            net.largest = h.abs().max().item() + h.max().item()
        return net.last(h)

    model = two_layers(forward)
    return [*train(model, batches(4), epochs=1), model.largest]


@case
def noise_for_several_samples_of_each_row():
    def forward(net, x):
        mean = net.first(x).unsqueeze(1).expand(-1, 5, -1)
        return net.last(mean + torch.randn_like(mean).view(-1, 4).view_as(mean)).mean(1)

    return train(two_layers(forward), batches(4), epochs=1)


@case
def a_named_state_and_orthogonal_weights():
    State = collections.namedtuple("State", "h c")

    def forward(net, x):
        hidden = State(torch.zeros(len(x), 4), torch.zeros(len(x), 4))
        for step in net.rnn(x)[0].unbind(1):
            hidden = State(*net.cell(step, hidden))
        return net.last(hidden.h)

    rnn = nn.utils.parametrizations.orthogonal(nn.RNN(4, 4, batch_first=True), "weight_hh_l0")
    return train(two_layers(forward, rnn=rnn, cell=nn.LSTMCell(4, 4)), batches(2, 4), epochs=1)


@case
def backward_hooks_of_both_kinds():
    model, seen = mlp(nn.ReLU()), []
    model[1].register_backward_hook(lambda module, to_inputs, _: seen.append(to_inputs[0]))
    model[2].register_full_backward_hook(lambda module, to_inputs, _: seen.append(to_inputs[0]))
    return train(model, batches(4), epochs=1) + seen


@case
def a_checkpoint_that_keeps_an_activation():
    def part(net, x):
        net.attention = net.first(x).softmax(1)
        return net.last(net.attention)

    model = two_layers(lambda net, x: checkpoint(part, net, x, use_reentrant=False))
    return [*train(model, [next(iter(batches(4)))]), model.attention]


class Variable:
    """Stands for a tensor without being one, as a variable of Keras does."""

    def __init__(self, value):
        self.value = value

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return function(*(each.value if isinstance(each, cls) else each for each in args))


def swish(x):
    return x * x.sigmoid()


@case
def variables_and_a_scripted_function():
    scripted = torch.jit.script(swish)

    def forward(net, x):
        h = scripted(net.first(x)) + torch.autograd.Variable(net.first(x))
        return net.last(torch.add(h, Variable(net.first.bias)))

    return train(two_layers(forward), batches(4), epochs=1)


@case
def a_jacobian_and_a_tangent():
    model, x = mlp(), torch.randn(6, 4)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))).tangent
    return [tangent, torch.autograd.functional.jacobian(model, x, vectorize=True)]


@case
def a_models_own_loss_that_is_detached_in_place():
    model = two_layers(lambda net, x: net.first(x).square().mean())
    loss = model(torch.randn(6, 4))
    loss.backward(inputs=list(model.first.parameters()))
    return [loss.detach_(), model.first.weight.grad]


@case
def hooks_on_the_chief_alone():
    with_output, with_gradient = mlp(nn.BatchNorm1d(8)), mlp()
    if mlt.replica().is_chief:
        with_output[0].register_forward_hook(lambda module, inputs, output: None)
        with_gradient[0].weight.register_hook(lambda gradient: None)
    return train(with_output, batches(4), epochs=1) + train(with_gradient, batches(4), epochs=1)


@case
def backward_passes_to_some_of_the_weights():
    model, seen = mlp(), []
    trunk, head = (torch.optim.SGD(model[each].parameters(), 0.1) for each in (0, 2))
    model[1].register_full_backward_hook(lambda module, to_inputs, _: seen.append(to_inputs[0]))
    for x, y in batches(4):
        model.zero_grad()
        output = model(x)
        F.cross_entropy(output, y).backward(retain_graph=True, inputs=list(model[0].parameters()))
        trunk.step()
        output.square().mean().backward(inputs=list(model[2].parameters()))
        head.step()
    return state(model) + seen


@case
def a_late_backward_pass_to_a_head_leaves_the_trunks_graph():
    def forward(net, x):
        h = net.first(x).tanh()
        return net.last(h), net.other(h)

    model = two_layers(forward, other=nn.Linear(4, 1))
    numbers = train(model, batches(4), lambda model, x, y: model(x)[0].std(), epochs=1)
    for x, y in batches(4):
        logits, value = model(x)
        numbers += torch.autograd.grad(value.sum(), model.other.parameters())
        F.cross_entropy(logits, y).backward()
    return [*numbers, model.first.weight.grad]


@case
def a_batch_of_gradients():
    model, x = mlp(nn.BatchNorm1d(8)), torch.randn(6, 4, requires_grad=True)
    inputs, vectors = [x, model[0].weight, nn.Parameter(torch.ones(1))], torch.randn(2, 6, 3)
    *found, unused = torch.autograd.grad(
        model(x), inputs, vectors, is_grads_batched=True, allow_unused=True
    )
    assert unused is None
    return found


class Marked(torch.Tensor):
    pass


@case
def weights_that_start_from_the_first_batch():
    def forward(net, x):
        h = net.first(x)
        if not hasattr(net, "codes"):
            net.codes = nn.Parameter(h * 2)
            assert type(net.codes) is nn.Parameter
            assert type(net.first(x).as_subclass(Marked)) is Marked
        return net.last(h + net.codes.mean(0))

    model = two_layers(forward)
    model(torch.randn(6, 4))
    return train(model, batches(4), epochs=1)


def doubled(value):
    return value * 2 if type(value) is torch.Tensor else value


class Doubling(nn.Linear):
    def forward(self, x):
        return doubled(super().forward(x))


@case
def checks_of_the_exact_type():
    def forward(net, x):
        h = net.first(net.doubling(x))
        return net.last(h * 2 if type(h) == torch.Tensor else h)  # noqa: E721

    return train(two_layers(forward, doubling=Doubling(4, 4)), batches(4), epochs=1)


def remembers(net, x):
    h = net.first(x) + net.hidden
    net.hidden = h.detach().tanh().mean(0)
    return net.last(h)


@case
def a_state_in_an_attribute_and_draws_from_python_and_numpy():
    def forward(net, x):
        h = net.first(x)
        share = np.random.beta(1, 1)
        h = share * h + (1 - share) * h[np.random.permutation(len(x))]
        return remembers(net, h.roll(random.randrange(4), 1))

    model = two_layers(forward, hidden=torch.zeros(4))
    return [*train(model, batches(4)), model.hidden]


@case
def a_language_model_with_truncated_backpropagation():
    def forward(net, words, hidden):
        out, hidden = net.rnn(F.dropout(net.embedding(words), 0.2, net.training), hidden)
        return F.log_softmax(net.decoder(out).view(-1, 9), 1), hidden

    model = Net(forward, embedding=nn.Embedding(9, 4), rnn=nn.LSTM(4, 4), decoder=nn.Linear(4, 9))
    model.decoder.weight = model.embedding.weight
    data, hidden = torch.randint(9, (13, 7)), (torch.zeros(1, 7, 4), torch.zeros(1, 7, 4))
    for i in range(0, 12, 4):
        model.zero_grad()
        out, hidden = model(data[i : i + 4], tuple(h.detach() for h in hidden))
        F.nll_loss(out, data[i + 1 : i + 5].view(-1)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-1)
    return state(model)


@case
def averaged_weights():
    model, loader = mlp(nn.BatchNorm1d(8)), batches(4)
    mean = swa_utils.AveragedModel(model)
    for _ in range(2):
        train(model, loader, epochs=1)
        mean.update_parameters(model)
    swa_utils.update_bn(loader, mean)
    return state(mean)


@case
def meta_learning():
    model = mlp()

    def loss_of(model, x, y):
        weights = dict(model.named_parameters())
        for _ in range(2):
            loss = F.cross_entropy(torch.func.functional_call(model, weights, x), y)
            grads = torch.autograd.grad(loss, weights.values(), create_graph=True)
            weights = {k: w - 0.1 * g for (k, w), g in zip(weights.items(), grads, strict=True)}
        return F.cross_entropy(torch.func.functional_call(model, weights, -x), y)

    return train(model, batches(4), loss_of)


@case
def derivatives_inside_the_model():
    def forward(net, x):
        x = x.clone().requires_grad_(True)
        u = net.last(net.first(x).tanh())
        (du,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
        (ddu,) = torch.autograd.grad(du[:, 0].sum(), x, create_graph=True)
        return u + du[:, :3] + ddu[:, 1:]

    return train(two_layers(forward), batches(4))


@case
def updates_during_the_backward_pass():
    model = mlp()
    optimizers = {p: torch.optim.SGD([p], 0.1) for p in model.parameters()}

    def hook(p):
        optimizers[p].step()
        optimizers[p].zero_grad()

    for p in model.parameters():
        p.register_post_accumulate_grad_hook(hook)
    for x, y in batches(4):
        F.cross_entropy(model(x), y).backward()
    return state(model)


@case
def a_graph_that_goes_on_from_call_to_call():
    def forward(net, x):
        net.h = net.cell(x, net.h)
        return net.last(net.h)

    model = two_layers(forward, cell=nn.GRUCell(4, 4))

    def loss_of(model, x, y):
        model.h = None
        return sum(F.cross_entropy(model(x * t), y) for t in range(3))

    return train(model, batches(4), loss_of)


def refusal(function):
    """What several workers say to code that one process runs. They are still in step afterwards."""
    try:
        function()
    except Error as error:
        return str(error)
    return ""


@case
def refusals_of_different_ways_inside_the_model():
    def prints(net, x):
        h = net.first(x)
        if mlt.replica().is_chief:
            print(h)
        return net.last(h)

    def drops_a_layer(net, x):
        return net.last((net.first if mlt.replica().is_chief else net.other)(x))

    for forward in (prints, drops_a_layer):
        model = two_layers(forward, other=nn.Linear(4, 4))
        said = refusal(functools.partial(model, torch.randn(6, 4)))
        assert ("different ways inside" in said) == (mlt.replica().world_size > 1)
    return []


@case
def refusals_of_values_that_differ_inside_the_model():
    rank, x = mlt.replica().rank or 0, torch.randn(6, 4)
    own = np.random.default_rng(rank)
    stateful = two_layers(remembers, hidden=torch.zeros(4))
    if rank == 0:
        with torch.no_grad():
            stateful(x + 1)
    models = [
        stateful,
        two_layers(lambda net, x: net.first(x) * own.beta(1, 1)),
        two_layers(lambda net, x: net.first(x[own.permutation(6)])),
        two_layers(lambda net, x: net.first(x.clone().add_(own.normal()))),
        two_layers(lambda net, x: net.first(x).roll(rank, 1)),
        two_layers(lambda net, x: (torch.tanh if rank else torch.relu)(net.first(x))),
    ]
    for model in models:
        said = refusal(functools.partial(model, x))
        assert ("`forward`" in said) == (mlt.replica().world_size > 1)
    return []


@case
def a_refusal_of_a_backward_pass_on_the_chief_alone():
    model, x = two_layers(lambda net, x: net.first(x).square().mean()), torch.randn(6, 4)
    model(x).backward()
    loss = model(x)
    alone = loss.backward if mlt.replica().is_chief else torch.optim.SGD(model.parameters()).step
    assert ("rank 0 computes gradients" in refusal(alone)) == (mlt.replica().world_size > 1)
    return []


@case
def a_refusal_of_a_penalty_that_each_worker_weighs_differently():
    model = two_layers(lambda net, x: (net.first(x).square().mean(), net.last(x)))
    penalty, output = model(torch.randn(6, 4))
    loss = output.sum() + penalty * (1 + (mlt.replica().rank or 0))
    said = refusal(loss.backward)
    assert ("different inputs or losses" in said) == (mlt.replica().world_size > 1)
    return []


@case
def a_refusal_of_a_backward_pass_inside_vmap():
    x = torch.randn(6, 4, requires_grad=True)
    output = mlp()(x)
    pull_back = torch.vmap(functools.partial(torch.autograd.grad, output, x))
    said = refusal(lambda: pull_back(torch.randn(2, 6, 3)))
    assert ("inside `torch.vmap`" in said) == (mlt.replica().world_size > 1)
    return []


@case
def a_refusal_of_a_backward_pass_to_a_stored_activation():
    def forward(net, x):
        net.hidden = net.first(x)
        return net.last(net.hidden)

    model = two_layers(forward)
    loss = model(torch.randn(6, 4)).sum() + model.hidden.sum()
    said = refusal(lambda: loss.backward(inputs=[model.hidden]))
    assert ("gradient of an activation" in said) == (mlt.replica().world_size > 1)
    return []


def train_transformer(model):
    def loss_of(model, x, y):
        mask = (torch.arange(6) <= x[:, :1] % 4 + 2).long()
        labels = y if "Classification" in type(model).__name__ else x.masked_fill(mask == 0, -100)
        output = model(input_ids=x, attention_mask=mask, labels=labels)
        assert len(output.logits) == len(x)
        return output.loss

    return train(model, batches(6, words=20), loss_of, epochs=1)


@case
def bert_with_labels():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    config = BertConfig(vocab_size=20, num_hidden_layers=1, num_labels=3, **sizes)
    return train_transformer(BertForSequenceClassification(config))


@case
def a_language_model_that_then_generates():
    from transformers import GPT2Config, GPT2LMHeadModel

    ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, **ids))
    numbers = train_transformer(model)
    return [*numbers, model.eval().generate(torch.randint(1, 20, (6, 3)), max_new_tokens=3)]
