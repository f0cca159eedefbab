"""Train `LightDGI` with PyTorch Lightning. The loaders need no changes for multiple devices."""

import lightning
import torch

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.nn import LightDGI


class InfomaxModule(lightning.LightningModule):
    def __init__(self, num_nodes_dict):
        super().__init__()
        self.dgi = LightDGI(num_nodes_dict)

    def training_step(self, batch):
        return self.dgi.loss(batch)

    def validation_step(self, batch):
        positive_logits, negative_logits = self.dgi.logits(batch)
        accuracy = torch.cat([positive_logits > 0, negative_logits < 0]).float().mean()
        self.log("accuracy", accuracy, batch_size=batch.num_graphs, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.001)


if __name__ == "__main__":
    lightning.seed_everything(0)
    data = simulate_city().to_hetero_data()
    train_loader, validation_loader = (
        RandomWalkLoader(data, num_roots=16, walk_length=8, num_subgraphs=size, batch_size=32)
        for size in (640, 64)
    )
    trainer = lightning.Trainer(max_epochs=3, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(InfomaxModule(data.num_nodes_dict), train_loader, validation_loader)
    print(f"Validation: discriminator accuracy {trainer.callback_metrics['accuracy']:.1%}")
