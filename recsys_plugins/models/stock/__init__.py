"""The names, settings and adapters of the models that come with RecBole, which are called stock models here."""
