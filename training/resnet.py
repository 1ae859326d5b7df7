"""A slow verifier on a ResNet-18 that has learned ImageNet (timm's, Apache 2.0), and the small one that it teaches.

A few thousand photos show too few of the things that are not faces. The ResNet is not shipped.
"""

import torch
import torch.nn.functional as F
from doubts import Doubts, Lesson
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import resnet18
from tqdm import trange

from torchface import Detector
from torchface.models.verifier import Verifier
from torchface.nn.embedding import add_norms, fold_norms
from torchface.nn.glvq import glvq_confidence
from torchface.nn.mce import MCELoss
from torchface.nn.pyramid import standardize
from torchface.train.detection_task import opinion_loss
from torchface.train.loop import Task

KEPT, FRESH = 32_768, 0.25
"""A crop and the teacher's answer cost more than a step on them. This many are kept, and this share of a batch's
size is renewed at each step."""


class Teacher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        net = resnet18()
        net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
        net.conv1.weight.data = net.conv1.weight.sum(1, keepdim=True)  # for grey
        self.body = nn.Sequential(*[*net.children()][:7]).to(memory_format=torch.channels_last)
        self.hidden, self.head = nn.Linear(256 * (Verifier.crop // 16) ** 2, 128), nn.Linear(128, 3)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's features, the whole crop's, and the evidence with the roll's cosine and sine."""
        with torch.autocast(crops.device.type, torch.bfloat16):
            maps = self.body(standardize(crops))
            hidden = self.hidden(maps.flatten(1)).relu()
            return maps.flatten(2).mT, hidden.float(), self.head(hidden).float()

    def learn(self, doubts: Doubts, steps: int) -> None:
        """It has a loop of its own, since Muon's large steps would undo what it knows."""
        adam = torch.optim.AdamW(self.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(adam, 1e-3, steps, pct_start=0.06, anneal_strategy="linear")
        for step in trange(steps, desc="teacher", mininterval=30):
            if step == 2 * steps // 3:
                doubts.harden(lambda crops: self.eval()(crops)[2][:, 0])
                self.train()
            crops, *truth = doubts.draw(128)
            answer = self(crops)[2]
            adam.zero_grad()
            opinion_loss(answer[:, 0], answer[:, 1:], *truth).mean().backward()
            nn.utils.clip_grad_norm_(self.parameters(), 2.5)
            adam.step()
            schedule.step()
        self.eval().requires_grad_(False)


class Verification(Task):
    """Give `model` a new verifier, which learns the teacher's features and answers as well as the labels."""

    def __init__(self, model: Detector, teacher: Teacher, training: Doubts, validation: Doubts) -> None:
        super().__init__()
        self.model, self.doubts, self.validation, self.pyramid = model, training, validation, training.pyramid
        model.verifier = Verifier()
        add_norms(self.verifier)
        self.answer, self.mce = teacher.__call__, MCELoss()
        self.to_cells = nn.Linear(self.verifier.hidden.in_features // (Verifier.crop // 16) ** 2, 256)
        self.to_hidden = nn.Linear(self.verifier.hidden.out_features, 128)
        self.kept = [*map(torch.cat, zip(*(self._taught(256) for _ in range(KEPT // 256)), strict=True))]
        self.spreads = [float(part[:2048].float().var()) for part in self.kept[-3:-1]]

    @property
    def verifier(self) -> Verifier:
        assert self.model.verifier is not None
        return self.model.verifier

    @torch.no_grad()
    def _taught(self, count: int) -> tuple[Tensor, ...]:
        lesson = self.doubts.draw(count)
        return *lesson, *self.answer(lesson.crops)

    def forward(self, count: int) -> Tensor:
        fresh = self._taught(round(FRESH * count))
        old, rows = torch.randint(KEPT, (len(fresh[0]) + count,), device=fresh[0].device).split([len(fresh[0]), count])
        for kept, part in zip(self.kept, fresh, strict=True):
            kept[old] = part
        crops, *truth, cells, hidden, answer = (kept[rows] for kept in self.kept)
        with self.autocast():
            maps = self.verifier.features(standardize(crops)).permute(0, 2, 3, 1)
            alike = F.mse_loss(self.to_cells(maps.flatten(1, 2)), cells) / self.spreads[0]
        features = self.verifier.hidden(maps.flatten(1).float()).relu()
        alike = alike + 0.5 * F.mse_loss(self.to_hidden(features), hidden) / self.spreads[1]
        evidence = glvq_confidence(self.verifier.glvq(features)) * self.verifier.log_gain.exp()
        turn = self.verifier.regressor(features)
        soft = 4 * F.binary_cross_entropy_with_logits(evidence / 2, (answer[:, 0] / 2).sigmoid())
        soft = soft + 2 * (answer[:, 0].sigmoid() * (turn - answer[:, 1:]).square().sum(1)).mean()
        return 2.5 * alike + soft + opinion_loss(evidence, turn, *truth).mean()

    def validate(self) -> tuple[float, Detector]:
        self.doubts.harden(lambda crops: self.verifier(crops)[0])
        lessons: list[Lesson] = [self.validation.draw(256) for _ in range(24)]
        losses = [opinion_loss(*self.verifier(crops), *truth) for crops, *truth in lessons]
        return float(torch.cat(losses).mean()), fold_norms(self.model)
