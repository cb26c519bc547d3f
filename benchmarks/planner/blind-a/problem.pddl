;; Model-written.
(define (problem brewery-cellar-1)
  (:domain brewery-cellar)
  (:objects ipa stout porter - ale
            pilsner - lager
            fv1 fv2 fv3 fv4 - fermenter
            bt1 bt2 bt3 - bright-tank)
  (:init
    (in ipa fv1) (in stout fv2) (in porter fv3) (in pilsner bt1) (empty fv4) (empty bt2)
    (empty bt3) (dirty fv4) (dirty bt2) (dirty bt3) (leaking fv4) (cooling-on fv3)
    (cooling-on bt1) (fermented ipa) (fermented porter) (fermented pilsner)
    (sampled porter) (on-hold porter))
  (:goal (and)))
